"""This machine's GPUs.

cards      what every maker's driver says of a card
nvidia     through NVML, with MIG instances as cards
amd        through the kernel's files
inventory  the cards that the node offers, and what a job is shown of them
watch      what each job holds of them, against its share
"""
