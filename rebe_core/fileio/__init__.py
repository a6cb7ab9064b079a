"""Reading users' tables, and writing files to disks and buckets."""
