"""The compiler's process, which does one job on one file. The application's process never imports this folder."""
