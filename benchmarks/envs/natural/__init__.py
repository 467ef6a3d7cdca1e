"""Environments whose reward is late by nature: no step reward was withheld to make them.

Each imports its third-party package only when it is made.
"""
