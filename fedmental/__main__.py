import sys

from fedmental.cli import main

sys.exit(main())
