from matrix_site.cli import main

main()
