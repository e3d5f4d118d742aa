"""What no run needs, and a reader may skip. The core imports nothing from here."""
