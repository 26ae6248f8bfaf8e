//! A plan as text, for `xlift explain`. `$3+64` is 64 bytes past the pointer in slot 3.

use std::fmt::{self, Display, Formatter};

use itertools::Itertools;

use super::{Loop, Operand, Place, Plan, Run, Step};

impl Display for Plan {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let slots = |slots: &[(usize, xlift_hlo::Type)]| {
            slots.iter().map(|(slot, ty)| format!("${slot}: {ty}")).join(", ")
        };
        writeln!(f, "arguments {}\nresults {}", slots(&self.params), slots(&self.results))?;
        writeln!(
            f,
            "arena ${} of {} bytes, and {} for each worker",
            self.arena, self.arena_bytes, self.scratch_bytes
        )?;
        self.write(f, &self.steps, 0)?;
        self.callees
            .iter()
            .enumerate()
            .try_for_each(|(i, steps)| self.write_under(f, &format!("callee {i}"), steps, 0))
    }
}

impl Plan {
    fn write_under(&self, f: &mut Formatter<'_>, heading: &str, steps: &[Step], depth: usize) -> fmt::Result {
        writeln!(f, "{}{heading}:", "  ".repeat(depth))?;
        self.write(f, steps, depth + 1)
    }

    fn write(&self, f: &mut Formatter<'_>, steps: &[Step], depth: usize) -> fmt::Result {
        let indent = "  ".repeat(depth);
        steps.iter().try_for_each(|step| match step {
            Step::Run(Run { stages, units, tile, parallel }) => {
                let threads = if *parallel { "in parallel" } else { "on one thread" };
                writeln!(f, "{indent}{units} units by {tile} {threads}:")?;
                stages.iter().try_for_each(|stage| {
                    let (kernel, operands) =
                        (self.kernels[stage.kernel].name(), stage.operands.iter().join(", "));
                    writeln!(f, "{indent}  kernel {} {} {kernel} ({operands})", stage.kernel, stage.op)
                })
            }
            Step::Bind(slot, place) => writeln!(f, "{indent}${slot} = {place}"),
            Step::Advance { slot, steps, stride, .. } => {
                writeln!(f, "{indent}${slot} += {stride} * {}", steps.0)
            }
            Step::While(Loop { test, condition, body, swaps }) => {
                self.write_under(f, "loop", test, depth)?;
                self.write_under(f, &format!("while {condition}"), body, depth)?;
                swaps
                    .iter()
                    .try_for_each(|swap| writeln!(f, "{indent}  swap ${}, ${}", swap.slot, swap.spare))
            }
            Step::Switch { index, branches } => (branches.iter().enumerate())
                .try_for_each(|(i, steps)| self.write_under(f, &format!("if {index} is {i}"), steps, depth)),
            Step::IfApart(a, b, steps) => self.write_under(f, &format!("if {a} is not {b}"), steps, depth),
            Step::Call(callee) => writeln!(f, "{indent}call {callee}"),
            Step::Host { site, buffers } => {
                writeln!(
                    f,
                    "{indent}{} ({})",
                    self.host_calls[*site].call.routine.name(),
                    buffers.iter().join(", ")
                )
            }
            Step::Assert { condition, .. } => writeln!(f, "{indent}assert {condition}"),
        })
    }
}

impl Display for Place {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.offset == 0 {
            write!(f, "${}", self.slot)
        } else {
            write!(f, "${}+{}", self.slot, self.offset)
        }
    }
}

impl Display for Operand {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Whole(place) => place.fmt(f),
            Self::Tile { offset, .. } => write!(f, "tile+{offset}"),
        }
    }
}
