"""Administrators see labels, and never an address itself."""

from django.contrib import admin

from clustermgr.accounts.admin_base import HistoryAdmin
from clustermgr.notifications.models import Message


@admin.register(Message)
class MessageAdmin(HistoryAdmin):
    list_display = ["created_at", "user", "label", "subject", "state", "tries", "problem"]
    list_filter = ["state"]
    list_select_related = ["user"]
    search_fields = ["=user__username"]
    exclude = ["address", "is_test", "due_at"]
