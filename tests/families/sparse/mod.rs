mod bags;
mod rows;
