"""Every option, as typed and validated fields. The command line, config files and Python all fill these in."""
