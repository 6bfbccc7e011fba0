from django.contrib.auth.views import LogoutView
from django.urls import path

from clustermgr.accounts import views
from clustermgr.accounts.oidc import views as oidc

urlpatterns = [
    path("login/", views.LoginView.as_view(), name="login"),
    path("login/<str:secret>/", views.login_link, name="login-link"),
    path("logout/", LogoutView.as_view(), name="logout"),
    path("account/", views.account, name="account"),
    path("oidc/start/", oidc.start, name="oidc-start"),
    path("oidc/callback/", oidc.callback, name="oidc-callback"),
    path("oidc/connect/", oidc.connect, name="oidc-connect"),
    path("account/terminal/", views.terminal, name="terminal-login"),
    path("account/password/", views.password, name="password"),
    path("account/tokens/<int:token_id>/revoke/", views.revoke_token, name="revoke-token"),
]
