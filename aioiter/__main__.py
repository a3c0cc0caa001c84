import sys

from aioiter._cli.main import main

sys.exit(main())
