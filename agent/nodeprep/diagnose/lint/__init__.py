"""Finds what in user-data will fail, be ignored or break on replay, before any node boots."""
