//! The reference page for parameters. It shows only their declarations, so it is the same on every host.

use std::fmt;

use super::report::Parameter;

const INTRODUCTION: &str = "\
<!-- Generated from the parameters' declarations by `make parameters`. Do not edit. -->

# Parameters

A context reads its parameters when it opens. Each has its default, unless the environment variable of its
name is set and not empty. `cw_options_set` in C and `Options::set` in Rust override both. `corewire info`
shows the values in force, as they were parsed.

```sh
COREWIRE_SHM_RING_SIZE=128k COREWIRE_STATS=1 corewire run -n 2 corewire check
```

Words and units may be in either case. Sizes are bytes, or take a unit that is a power of 1024: `8192`, `8k`,
`8 KiB`. Times need a unit: `ns`, `us`, `ms`, `s`, `min` or `h`. Quotes around a value are dropped.

A list has commas, semicolons or spaces between its words. As in Open MPI, a leading `^` makes it a list of what to
leave out: `COREWIRE_TRANSPORTS=^ofi,verbs`. One list cannot both take and leave out.

A bad value is an error that says what the parameter accepts. An unknown `COREWIRE_*` variable gets one warning
on standard error, with the nearest known name.

| Name | Default | Accepts | Meaning |
|---|---|---|---|
";

pub struct Page<'a>(pub &'a [Parameter]);

impl fmt::Display for Page<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(INTRODUCTION)?;
        for Parameter { name, default, accepts, meaning, .. } in self.0 {
            let default = if default.is_empty() { "unset".to_owned() } else { format!("`{default}`") };
            writeln!(f, "| `{name}` | {default} | {accepts} | {meaning} |")?;
        }
        Ok(())
    }
}
