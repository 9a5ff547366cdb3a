"""Charts drawn with matplotlib's Figure API.

Every submodule imports matplotlib, so callers import one only to draw a chart. Each `plot_*`
function returns a `Figure`; those with a `parent` parameter can draw into a subfigure.
"""
