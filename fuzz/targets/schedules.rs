#![no_main]

zk_recipes_fuzz::target!(zk_recipes_schedule);
