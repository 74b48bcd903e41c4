"""Turns results into files and text for people and for CI."""
