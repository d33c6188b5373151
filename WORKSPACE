workspace(name = "gemmsmith")

load("//python:repository.bzl", "python_repository")
load("//third_party:repositories.bzl", "gemmsmith_repositories")

gemmsmith_repositories()

python_repository(name = "python")
