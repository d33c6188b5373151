workspace(name = "gemmsmith")

load("//third_party:repositories.bzl", "gemmsmith_repositories")

gemmsmith_repositories()
