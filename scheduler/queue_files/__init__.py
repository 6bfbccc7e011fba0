"""Import and export of YARN's capacity-scheduler.xml and fair-scheduler.xml."""

from scheduler.queue_files.transfer import Imported, export_file, import_file, read_file

__all__ = ["Imported", "export_file", "import_file", "read_file"]
