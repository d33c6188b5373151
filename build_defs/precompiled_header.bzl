"""Precompiles system headers, which are most of the cost of compiling any file here."""

load("@bazel_tools//tools/cpp:toolchain_utils.bzl", "find_cpp_toolchain")

def _impl(ctx):
    toolchain = find_cpp_toolchain(ctx)
    features = cc_common.configure_features(ctx = ctx, cc_toolchain = toolchain)
    flags = cc_common.get_memory_inefficient_command_line(
        feature_configuration = features,
        action_name = "c++-compile",
        variables = cc_common.create_compile_variables(
            feature_configuration = features,
            cc_toolchain = toolchain,
            user_compile_flags = ctx.fragments.cpp.copts + ctx.fragments.cpp.cxxopts + ctx.attr.copts,
            use_pic = True,
        ),
    )
    output = ctx.actions.declare_file(ctx.label.name + ".pch")

    # The source comes from standard input so that the output names no path in this checkout.
    source = "".join(["#include <%s>\n" % header for header in ctx.attr.headers])
    ctx.actions.run_shell(
        inputs = [ctx.file._versions],
        outputs = [output],
        arguments = [source, toolchain.compiler_executable] + flags + [
            "-fpch-instantiate-templates",
            "-Xclang",
            "-fno-pch-timestamp",
            "-c",
            "-xc++-header",
            "-",
            "-o",
            output.path,
        ],
        command = 'source=$1; shift; printf %s "$source" | "$@"',
        mnemonic = "PrecompileHeader",
        use_default_shell_env = True,
    )
    context = cc_common.create_compilation_context(headers = depset([output]))
    return [DefaultInfo(files = depset([output])), CcInfo(compilation_context = context)]

precompiled_header = rule(
    _impl,
    attrs = {
        "copts": attr.string_list(),
        "headers": attr.string_list(),
        "_cc_toolchain": attr.label(default = "@bazel_tools//tools/cpp:current_cc_toolchain"),
        "_versions": attr.label(default = "@toolchain//:versions.txt", allow_single_file = True),
    },
    fragments = ["cpp"],
    toolchains = ["@bazel_tools//tools/cpp:toolchain_type"],
)
