return require("spec.support.system").load "posix"
