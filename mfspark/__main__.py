from mfspark.cli.main import main

raise SystemExit(main())
