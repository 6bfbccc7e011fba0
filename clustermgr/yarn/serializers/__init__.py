"""Our things in YARN's fields. Plain functions, as DRF's serializers are four times slower."""
