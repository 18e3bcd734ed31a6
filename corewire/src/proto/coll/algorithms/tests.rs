//! Every member's plan at once: they fit together, and cost what they should.

use std::{
    collections::{HashMap, VecDeque},
    ptr::NonNull,
};

use super::*;
use crate::proto::coll::{
    reducer::{Number, ReduceOp, Reducer},
    request::Side,
};

const KINDS: [Kind; 9] = {
    use Kind::*;
    [Barrier, Broadcast, Reduce, Allreduce, ReduceScatter, Gather, Scatter, Allgather, Alltoall]
};

/// Each member's plan, where they take turns at so many `hosts`. No memory is touched.
fn plans(kind: Kind, len: usize, size: usize, hosts: usize) -> Vec<Plan> {
    let side = |address: usize| {
        Side::new(NonNull::slice_from_raw_parts(
            NonNull::without_provenance(address.try_into().unwrap()),
            1 << 40,
        ))
    };
    let reducer = kind.reduces().then(|| Reducer::new(Number::F64, ReduceOp::Sum).unwrap());
    let request = Request {
        kind,
        root: size / 3,
        len,
        input: Some(side(1 << 41)),
        output: side(1 << 42),
        reducer,
        ..Request::barrier()
    };
    let hosts = Vec::from_iter((0..size).map(|member| (member % hosts) as u32));
    let plan = |own| {
        let (mut plan, topology) = (Plan::default(), Topology::new(own, &hosts));
        Planner { plan: &mut plan, topology: &topology, request: &request, spare: &mut Scratch::default() }
            .run()
            .unwrap();
        plan
    };
    (0..size as u32).map(plan).collect()
}

/// The most messages that follow from one another. It panics unless each send has its receive.
fn depth(plans: &[Plan]) -> usize {
    let mut links = HashMap::<(u32, u32), VecDeque<(usize, usize)>>::new();
    let mut ends: Vec<_> = plans.iter().map(|plan| vec![None; plan.transfers.len()]).collect();
    while ends.iter().flatten().any(Option::is_none) {
        let mut has_moved = false;
        for ((own, plan), ends) in (0..).zip(plans).zip(&mut ends) {
            let Some(first) = ends.iter().position(Option::is_none) else { continue };
            let step = plan.steps.partition_point(|&end| end <= first);
            let start = step.checked_sub(1).map_or(0, |before| plan.steps[before]);
            let begun = ends[..start].iter().flatten().copied().max().unwrap_or(0);
            for index in start..plan.steps[step] {
                let transfer = plan.transfers[index];
                let gate = transfer
                    .gate
                    .filter(|gate| gate.lead == 0)
                    .map_or(Some(begun), |gate| ends[gate.transfer]);
                let Some(ready) = gate.filter(|_| ends[index].is_none()) else { continue };
                ends[index] = match transfer.action {
                    Action::Copy { .. } | Action::Fold { .. } => Some(ready),
                    Action::Send => {
                        links
                            .entry((own, transfer.member))
                            .or_default()
                            .push_back((transfer.bytes.len, ready + 1));
                        Some(ready)
                    }
                    _ => {
                        links.entry((transfer.member, own)).or_default().pop_front().map(|(len, arrival)| {
                            assert_eq!(len, transfer.bytes.len);
                            arrival.max(ready)
                        })
                    }
                };
                has_moved |= ends[index].is_some();
            }
        }
        assert!(has_moved, "the plans wait for each other");
    }
    assert!(links.values().all(VecDeque::is_empty), "a message is never received");
    ends.into_iter().flatten().flatten().max().unwrap_or(0)
}

fn sends(plan: &Plan) -> impl Iterator<Item = (usize, usize)> {
    let sends = plan.transfers.iter().filter(|transfer| matches!(transfer.action, Action::Send));
    sends.map(|transfer| (transfer.member as usize, transfer.bytes.len))
}

fn shapes() -> impl Iterator<Item = (usize, usize)> {
    [4, 5, 7, 9, 16, 33, 100, 255, 256].into_iter().flat_map(|size| [(size, 1), (size, 4), (size, size)])
}

#[test]
fn the_steps_and_the_messages_of_a_small_collective_grow_as_the_logarithm() {
    for ((size, hosts), kind) in shapes().flat_map(|shape| KINDS.map(|kind| (shape, kind))) {
        let (plans, bound) = (plans(kind, 8, size, hosts), 2 * size.next_power_of_two().ilog2() as usize);
        let messages = plans.iter().map(|plan| sends(plan).count()).max().unwrap();
        assert!(depth(&plans) <= bound && messages <= bound, "{kind:?} of {size} on {hosts} hosts");
    }
}

#[test]
fn only_leaders_take_a_small_reduction_or_allgather_between_hosts() {
    for kind in [Kind::Barrier, Kind::Allreduce, Kind::ReduceScatter, Kind::Allgather] {
        for (own, plan) in plans(kind, 8, 100, 4).iter().enumerate() {
            assert!(sends(plan).all(|(other, _)| other % 4 == own % 4 || own.max(other) < 4), "{kind:?}");
        }
    }
}

#[test]
fn a_large_allreduce_moves_twice_its_data_and_leaves_each_host_once() {
    const LEN: usize = 1 << 20;
    for (size, hosts) in shapes() {
        let plans = plans(Kind::Allreduce, LEN, size, hosts);
        assert!(plans.iter().all(|plan| sends(plan).map(|(_, len)| len).sum::<usize>() <= 2 * LEN));
        let leaves =
            |(own, plan): &(usize, &Plan)| sends(plan).any(|(other, _)| other % hosts != own % hosts);
        assert_eq!(plans.iter().enumerate().filter(leaves).count(), if hosts > 1 { hosts } else { 0 });
    }
}

#[test]
fn the_plans_of_large_collectives_fit_together() {
    for ((size, hosts), kind) in
        shapes().filter(|&(size, _)| size < 40).flat_map(|shape| KINDS.map(|kind| (shape, kind)))
    {
        for len in [3000, 2 << 20] {
            assert!(depth(&plans(kind, len, size, hosts)) > 0);
        }
    }
}
