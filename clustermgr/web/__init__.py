"""What all pages and endpoints share: long polls, paging, errors and static files."""
