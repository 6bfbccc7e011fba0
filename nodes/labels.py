"""Adding, finding and removing node labels. The caller checks that an administrator asks."""

from django.contrib.auth.models import User
from django.core.exceptions import ValidationError
from django.db import IntegrityError, transaction
from django.db.models import ProtectedError

from clustermgr.accounts import audit
from clustermgr.core.errors import BadInput, NotFound, Refused
from nodes.models import NodeLabel


def find(name: str) -> NodeLabel:
    label = NodeLabel.objects.filter(name=name).first()
    if label is None:
        raise NotFound(f'There is no label "{name}".')
    return label


def add(name: str, *, exclusive: bool = True, actor: User | None = None) -> NodeLabel:
    label = NodeLabel(name=name, exclusive=exclusive)
    try:
        label.clean_fields()
        with transaction.atomic():
            label.save()
            audit.record(actor, label, None, audit.fields_of(label))
    except ValidationError as error:
        raise BadInput(" ".join(error.messages), field="name") from None
    except IntegrityError:
        raise Refused(f'There is already a label "{name}".', field="name") from None
    return label


def obstacle_to_removing(label: NodeLabel) -> str | None:
    nodes = list(label.nodes.order_by("name").values_list("name", flat=True))
    uses = sorted(map(str, label.uses.all()))
    if nodes:
        more = f" and {len(nodes) - 1:,} more have" if nodes[1:] else " has"
        uses.insert(0, f"The node {nodes[0]}{more} it")
    if not uses:
        return None
    return f'The label "{label}" is in use. {". ".join(uses)}. Change that first.'


@transaction.atomic
def remove(label: NodeLabel, actor: User | None = None) -> None:
    audit.record(actor, label, audit.fields_of(label), None)
    try:
        label.delete()
    except ProtectedError:
        raise Refused(obstacle_to_removing(label) or f'The label "{label}" is in use.') from None
