from otel_slurm.cli import main

main()
