"""`flow eval`: scores a flow and its branches on cases, and recommends which branches to keep."""
