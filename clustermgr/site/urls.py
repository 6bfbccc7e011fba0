from django.urls import path

from clustermgr.site import search, views
from clustermgr.web.routes import routes

urlpatterns = [
    path("", views.home, name="home"),
    *routes(views.about, "about", "cluster/cluster"),
    *routes(views.submit, "submit", "cluster/submit"),
    path("cluster/search", search.search, name="search"),
]
