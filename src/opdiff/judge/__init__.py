"""Decides whether actual values are right. Nothing here imports a framework."""
