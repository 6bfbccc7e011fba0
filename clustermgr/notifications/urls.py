from django.urls import path

from clustermgr.notifications import views

urlpatterns = [path("account/notifications/", views.notifications, name="notifications")]
