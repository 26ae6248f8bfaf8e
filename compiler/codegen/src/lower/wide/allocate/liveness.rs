//! Where each variable lives and is used. A position is the index of a step, plus one.

use super::super::inst::{Control, Selected, Step, Var};

pub const NEVER: u32 = u32::MAX;

pub struct Liveness {
    pub vars: Vec<Life>,
    /// Every use, in order of position.
    pub uses: Vec<Use>,
    pub regions: Vec<Extent>,
}

#[derive(Clone, Copy)]
pub struct Life {
    /// Zero for parameters and known values.
    pub start: u32,
    /// The last use, or the end of the outermost loop that uses the variable without defining it.
    pub end: u32,
    /// The first of its uses that may still be ahead.
    next: u32,
    /// The carried value that it will be copied to.
    pub flows_to: Option<Var>,
}

#[derive(Clone, Copy)]
pub struct Use {
    pub var: Var,
    position: u32,
    /// The following use of the same variable.
    next: u32,
    /// Grows with the depth of loops, and is less within a branch.
    pub weight: f32,
    pub needs_register: bool,
}

#[derive(Clone, Default)]
pub struct Extent {
    pub begin: u32,
    pub end: u32,
    pub uses: std::ops::Range<usize>,
    pub has_inner_loop: bool,
    /// The most general and vector variables from inside a loop that are live at once.
    pub pressure: [i32; 2],
}

impl Liveness {
    pub fn new(function: &Selected) -> Self {
        let mut this = Self {
            vars: vec![Life { start: 0, end: 0, next: NEVER, flows_to: None }; function.vars.len()],
            uses: Vec::with_capacity(3 * function.steps.len()),
            regions: vec![Extent::default(); function.regions.len()],
        };
        for (position, step) in (1..).zip(&function.steps) {
            match *step {
                Step::Begin(id) => this.regions[id as usize].begin = position,
                Step::End(id) => this.regions[id as usize].end = position,
                _ => {}
            }
        }
        this.find_uses(function);
        for (index, usage) in this.uses.iter_mut().enumerate().rev() {
            usage.next = std::mem::replace(&mut this.vars[usage.var.index()].next, index as u32);
        }
        this.find_pressure(function);
        this
    }

    /// The first use at or after a position, which must not go backwards from one call to the next.
    pub fn next_use(&mut self, var: Var, position: u32) -> u32 {
        let next = &mut self.vars[var.index()].next;
        while let Some(usage) = self.uses.get(*next as usize) {
            if usage.position >= position {
                return usage.position;
            }
            *next = usage.next;
        }
        NEVER
    }

    fn find_uses(&mut self, function: &Selected) {
        let mut cursor = Cursor { position: 0, weight: 1.0, loops: Vec::new() };
        let mut outer_weights = Vec::new();
        for step in &function.steps {
            cursor.position += 1;
            match *step {
                Step::Inst(ref inst) => {
                    inst.for_each_use(|var, needs_register| self.read(&cursor, var, needs_register));
                    inst.dst.into_iter().for_each(|dst| self.write(&cursor, dst));
                }
                Step::Return(result) => result.into_iter().for_each(|var| self.read(&cursor, var, false)),
                Step::Begin(id) => {
                    let region = &function.regions[id as usize];
                    outer_weights.push(cursor.weight);
                    if !region.is_loop() {
                        cursor.weight *= 0.5;
                        continue;
                    }
                    for carried in &region.carried {
                        self.read(&cursor, carried.first, false);
                        self.write(&cursor, carried.param);
                    }
                    if let Some(&outer) = cursor.loops.last() {
                        self.regions[outer].has_inner_loop = true;
                    }
                    self.regions[id as usize].uses.start = self.uses.len();
                    cursor.loops.push(id as usize);
                    cursor.weight *= 8.0;
                }
                Step::Middle(id) => {
                    let region = &function.regions[id as usize];
                    for carried in &region.carried {
                        self.read(
                            &cursor,
                            if region.is_loop() { carried.param } else { carried.first },
                            false,
                        );
                    }
                }
                Step::End(id) => {
                    let region = &function.regions[id as usize];
                    for carried in &region.carried {
                        self.read(&cursor, carried.second, false);
                        self.write(&cursor, carried.result);
                        self.vars[carried.second.index()].flows_to = Some(carried.param);
                    }
                    if let Control::For { hi, .. } = region.control {
                        self.read(&cursor, hi, false);
                    }
                    if region.is_loop() {
                        self.regions[id as usize].uses.end = self.uses.len();
                        cursor.loops.pop();
                    }
                    cursor.weight = outer_weights.pop().expect("a region is open");
                }
            }
        }
    }

    fn write(&mut self, cursor: &Cursor, var: Var) {
        self.vars[var.index()].start = cursor.position;
        self.vars[var.index()].end = cursor.position;
    }

    fn read(&mut self, cursor: &Cursor, var: Var, needs_register: bool) {
        let life = &mut self.vars[var.index()];
        let outermost =
            cursor.loops.iter().map(|&id| &self.regions[id]).find(|extent| extent.begin > life.start);
        life.end = life.end.max(outermost.map_or(cursor.position, |extent| extent.end));
        self.uses.push(Use {
            var,
            position: cursor.position,
            next: NEVER,
            weight: cursor.weight,
            needs_register,
        });
    }

    /// A variable from outside a loop is live throughout it or not at all, so it is simply subtracted.
    fn find_pressure(&mut self, function: &Selected) {
        let mut changes = vec![[0; 2]; function.steps.len() + 1];
        for (life, info) in self.vars.iter().zip(&function.vars).filter(|(_, info)| info.known.is_none()) {
            changes[life.start as usize][usize::from(info.is_vector())] += 1;
            changes[life.end as usize][usize::from(info.is_vector())] -= 1;
        }
        let combine = |a: [i32; 2], b: [i32; 2], op: fn(i32, i32) -> i32| [op(a[0], b[0]), op(a[1], b[1])];
        let (mut live, mut most) = (changes[0], [0; 2]);
        let mut open = Vec::new();
        for (step, &change) in function.steps.iter().zip(&changes[1..]) {
            if let Step::End(id) = *step {
                let (from_outside, outer_most) = open.pop().expect("a region is open");
                self.regions[id as usize].pressure = combine(most, from_outside, |a, b| a - b);
                most = combine(most, outer_most, i32::max);
            }
            live = combine(live, change, |a, b| a + b);
            most = combine(most, live, i32::max);
            if let Step::Begin(id) = *step {
                let mut from_outside = live;
                let params =
                    function.regions[id as usize].carried.iter().map(|carried| carried.param.index());
                for param in params.filter(|&param| self.vars[param].end > self.vars[param].start) {
                    from_outside[usize::from(function.vars[param].is_vector())] -= 1;
                }
                open.push((from_outside, std::mem::replace(&mut most, live)));
            }
        }
    }
}

struct Cursor {
    position: u32,
    weight: f32,
    /// The open loops, outermost first.
    loops: Vec<usize>,
}
