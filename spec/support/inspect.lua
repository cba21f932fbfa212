return require("spec.support.system").load "inspect"
