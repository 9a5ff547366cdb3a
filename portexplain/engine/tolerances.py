"""The numerical tolerances of the engines. Weights and trades are fractions of portfolio value."""

# Shared by the engines, which must agree on these classifications.

# A constraint with less slack is reported as binding.
ACTIVE_TOLERANCE = 1e-7
# A coupling constraint with a smaller violation is satisfied, and does not count as relaxed.
VIOLATION_TOLERANCE = 1e-9

# The compiled solvers. A slope is relative to the objective's scale, and a function's value to the
# magnitude of its slopes.

# Weights closer than this are equal.
WEIGHT_TOLERANCE = 1e-10
# The largest descent rate, and the largest complementarity residual, of an optimal solution.
OPTIMALITY_TOLERANCE, FEASIBILITY_TOLERANCE = 1e-10, 1e-12
# The relative rounding error allowed for in a sum of slopes or of violations.
ROUNDING_TOLERANCE = 1e-14
# The largest error in a tied weight that rounding may hide.
TIE_WEIGHT_TOLERANCE = 1e-5
# A plan whose entries have changed by less is the same plan.
UNMOVED_TOLERANCE = 1e-9
# An entry that stops this close to a breakpoint has reached it.
BREAKPOINT_SNAP_TOLERANCE = 1e-15
# A constraint with less slack is decisive. One that only settles a tie has no multiplier, and the
# solution may end slightly inside it.
DECISIVE_TOLERANCE = 1e-6
# Of position = previous position + trade. The second applies where rounding prevents the first.
LINK_TOLERANCE, STALLED_LINK_TOLERANCE = 2e-14, 1e-11

# Canonicalization

# A matrix is singular if a Cholesky pivot is below this fraction of its largest diagonal entry.
SINGULAR_PIVOT_TOLERANCE = 1e-9
# Relative error up to which a term is a power of the portfolio's value.
HOMOGENEITY_TOLERANCE = 1e-9

# The conic model of a portfolio problem

# A larger violation by the unrelaxed solution causes a second solve, with relaxation.
UNRELAXED_VIOLATION_TOLERANCE = 1e-7
# Smaller trades and weights are interior-point residue, and are set to zero.
CONIC_WEIGHT_TOLERANCE = 1e-9
# A variable whose bounds are closer is constrained by an equality.
FIXED_VARIABLE_TOLERANCE = 1e-13
# Eigenvalues below this fraction of the largest are left out of a matrix square root.
EIGENVALUE_TOLERANCE = 1e-13

# Clarabel. An error is the largest of the relative residuals and the relative duality gap.

CONIC_TARGET_ERROR = 1e-10
CONIC_MAX_ERROR = 1e-6
# An iterate with at most this error is polished, and the next attempt is rescaled around it.
CONIC_MAX_POLISH_ERROR = 1e-2
# A multiplier is zero below the larger of the first, and the second times the largest multiplier.
MULTIPLIER_ABSOLUTE_TOLERANCE, MULTIPLIER_RELATIVE_TOLERANCE = 1e-8, 1e-10
# Relative KKT residual of a polished solution.
POLISH_KKT_TOLERANCE = 1e-11
# Relative slack of a polished second-order cone, which is in units of variance.
POLISH_CONE_TOLERANCE = 1e-14
# A tie-breaking solution may worsen the objective by the first, relatively, and must improve the
# tie-breaking objective by more than the second.
TIE_MAX_OBJECTIVE_LOSS, TIE_MIN_IMPROVEMENT = 1e-7, 1e-11

# The reference engine

# A lower bound may exceed its upper bound by this much.
REFERENCE_BOUND_TOLERANCE = 1e-12
# A coupling constraint is binding if its slack is below the first times its right-hand side, plus
# the second. The test is relative because a variance limit is a very small number.
REFERENCE_ACTIVE_RELATIVE_TOLERANCE, REFERENCE_ACTIVE_ABSOLUTE_TOLERANCE = 1e-5, 1e-9
