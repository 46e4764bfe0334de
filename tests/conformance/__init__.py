"""Every real model and every case, on each host, as one table: `make conformance`."""
