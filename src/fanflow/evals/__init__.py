"""`flow eval`: running a flow on cases, and finding which of its branches earn their cost."""
