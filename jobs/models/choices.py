from enum import StrEnum


def choices(enum: type[StrEnum]) -> list[tuple[str, str]]:
    """Django's form of one of core's enums, which cannot be TextChoices themselves."""
    return [(member.value, member.value) for member in enum]
