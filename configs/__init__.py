"""The shipped configs. They install as `fedmental.shipped`."""
