"""Executing runs on several machines, through Temporal."""
