"""Small queue files, written the short way."""

from xml.sax.saxutils import escape

from scheduler.queue_files import import_file


def capacity_file(text):
    """Takes a `key = value` on each line. Quote a value to keep its blanks."""
    pairs = (line.split("=", 1) for line in text.splitlines() if line.strip())
    properties = "".join(
        f"<property><name>yarn.scheduler.capacity.{name.strip()}</name>"
        f"""<value>{escape(value.strip().strip("'"))}</value></property>\n"""
        for name, value in pairs
    )
    return f"<configuration>\n{properties}</configuration>".encode()


def import_capacity(pool, text, **options):
    return import_file(capacity_file(text), pool.admin, **options)


def import_fair(pool, inside, **options):
    return import_file(f"<allocations>{inside}</allocations>".encode(), pool.admin, **options)


TWO_QUEUES = """
    root.queues = default, ml
    root.default.capacity = 40
    root.ml.capacity = 60
"""
