"""`flow batch`: one run for each row of a file, with results that outlive the command."""
