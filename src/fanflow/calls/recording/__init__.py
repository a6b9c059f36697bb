"""Keeping the replies that were paid for, and giving them again."""
