"""Run folders -> tables and reports. Analysis never touches a live run."""
