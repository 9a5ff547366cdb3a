"""Choosing and converting the fields of price, return and volume files."""
