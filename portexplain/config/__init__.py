"""Parses a policy file into frozen models. `config.build` makes cvxportfolio objects of them."""

from portexplain.config.loader import load_spec, parse_spec
from portexplain.config.models import Spec
from portexplain.config.terms import Term

__all__ = ["Spec", "Term", "load_spec", "parse_spec"]
