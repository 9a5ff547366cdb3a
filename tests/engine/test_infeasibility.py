from portexplain.engine.infeasibility import find_iis


def make_feasibility_test(*conflicts):
    return lambda names: not any(set(conflict) <= set(names) for conflict in conflicts)


def test_smallest_iis_is_preferred_to_deletion_filter_result():
    assert find_iis("abcde", make_feasibility_test("abc", "de")) == ["d", "e"]


def test_iis_can_be_single_constraint():
    assert find_iis("abc", make_feasibility_test("ab", "c")) == ["c"]


def test_search_returns_iis_when_subset_limit_is_reached():
    names = [f"limit{number}" for number in range(100)]
    assert find_iis(names, make_feasibility_test(names[::10])) == names[::10]
