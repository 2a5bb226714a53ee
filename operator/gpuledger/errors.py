class UserError(Exception):
    """A problem that the user can fix. Its text is one line that names the cause and says what to do."""
