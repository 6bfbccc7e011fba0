from django.urls import path

from clustermgr.schedules import views

urlpatterns = [
    path("cluster/schedules", views.schedules, name="schedules"),
    path("cluster/schedules/<int:number>", views.schedule, name="schedule"),
]
