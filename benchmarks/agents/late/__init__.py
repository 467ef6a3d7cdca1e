"""Agents on tasks whose reward is late by nature, and how many steps the wrapper saves them."""
