"""Writes tables and dataset folders."""
