"""Thin viewsets: rights and changes are the apps' own, and the serializers know the shapes."""
