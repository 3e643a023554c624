"""`python -m multilinear`."""

from multilinear.cli.main import main

raise SystemExit(main())
