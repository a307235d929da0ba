#!/usr/bin/env python
from matrix_site.cli import main

if __name__ == "__main__":
    main()
