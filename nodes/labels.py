"""Adding, finding and removing node labels. The caller checks that an administrator asks."""

from django.core.exceptions import ValidationError
from django.db import IntegrityError, transaction
from django.db.models import ProtectedError

from clustermgr.core.errors import BadInput, NotFound, Refused
from nodes.models import Node, NodeLabel


def find(name: str) -> NodeLabel:
    label = NodeLabel.objects.filter(name=name).first()
    if label is None:
        raise NotFound(f'There is no label "{name}".')
    return label


def add(name: str, *, exclusive: bool = True) -> NodeLabel:
    label = NodeLabel(name=name, exclusive=exclusive)
    try:
        label.clean_fields()
        with transaction.atomic():
            label.save()
    except ValidationError as error:
        raise BadInput(" ".join(error.messages), field="name") from None
    except IntegrityError:
        raise Refused(f'There is already a label "{name}".', field="name") from None
    return label


def remove(label: NodeLabel) -> None:
    try:
        label.delete()
    except ProtectedError as error:
        holder = min(error.protected_objects, key=str)
        use = f"The node {holder} has it" if isinstance(holder, Node) else str(holder)
        raise Refused(f'The label "{label}" is in use. {use}. Change that first.') from None
