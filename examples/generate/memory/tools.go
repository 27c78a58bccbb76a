// Code generated from the schemas of the MCP server "memory". DO NOT EDIT.

package memory

import (
	"context"

	"github.com/mcp-suite/clientmanager"
)

type AddObservationsIn struct {
	// Observations corresponds to the JSON schema field "observations".
	Observations []AddObservationsInObservationsElem `json:"observations"`
}

type AddObservationsInObservationsElem struct {
	// An array of observation contents to add
	Contents []string `json:"contents"`

	// The name of the entity to add the observations to
	EntityName string `json:"entityName"`
}

type AddObservationsOut struct {
	// Results corresponds to the JSON schema field "results".
	Results []AddObservationsOutResultsElem `json:"results"`
}

type AddObservationsOutResultsElem struct {
	// AddedObservations corresponds to the JSON schema field "addedObservations".
	AddedObservations []string `json:"addedObservations"`

	// EntityName corresponds to the JSON schema field "entityName".
	EntityName string `json:"entityName"`
}

type CreateEntitiesIn struct {
	// Entities corresponds to the JSON schema field "entities".
	Entities []CreateEntitiesInEntitiesElem `json:"entities"`
}

type CreateEntitiesInEntitiesElem struct {
	// The type of the entity
	EntityType string `json:"entityType"`

	// The name of the entity
	Name string `json:"name"`

	// An array of observation contents associated with the entity
	Observations []string `json:"observations"`
}

type CreateEntitiesOut struct {
	// Entities corresponds to the JSON schema field "entities".
	Entities []CreateEntitiesOutEntitiesElem `json:"entities"`
}

type CreateEntitiesOutEntitiesElem struct {
	// The type of the entity
	EntityType string `json:"entityType"`

	// The name of the entity
	Name string `json:"name"`

	// An array of observation contents associated with the entity
	Observations []string `json:"observations"`
}

type CreateRelationsIn struct {
	// Relations corresponds to the JSON schema field "relations".
	Relations []CreateRelationsInRelationsElem `json:"relations"`
}

type CreateRelationsInRelationsElem struct {
	// The name of the entity where the relation starts
	From string `json:"from"`

	// The type of the relation
	RelationType string `json:"relationType"`

	// The name of the entity where the relation ends
	To string `json:"to"`
}

type CreateRelationsOut struct {
	// Relations corresponds to the JSON schema field "relations".
	Relations []CreateRelationsOutRelationsElem `json:"relations"`
}

type CreateRelationsOutRelationsElem struct {
	// The name of the entity where the relation starts
	From string `json:"from"`

	// The type of the relation
	RelationType string `json:"relationType"`

	// The name of the entity where the relation ends
	To string `json:"to"`
}

type DeleteEntitiesIn struct {
	// An array of entity names to delete
	EntityNames []string `json:"entityNames"`
}

type DeleteEntitiesOut struct {
	// Message corresponds to the JSON schema field "message".
	Message string `json:"message"`

	// Success corresponds to the JSON schema field "success".
	Success bool `json:"success"`
}

type DeleteObservationsIn struct {
	// Deletions corresponds to the JSON schema field "deletions".
	Deletions []DeleteObservationsInDeletionsElem `json:"deletions"`
}

type DeleteObservationsInDeletionsElem struct {
	// The name of the entity containing the observations
	EntityName string `json:"entityName"`

	// An array of observations to delete
	Observations []string `json:"observations"`
}

type DeleteObservationsOut struct {
	// Message corresponds to the JSON schema field "message".
	Message string `json:"message"`

	// Success corresponds to the JSON schema field "success".
	Success bool `json:"success"`
}

type DeleteRelationsIn struct {
	// An array of relations to delete
	Relations []DeleteRelationsInRelationsElem `json:"relations"`
}

type DeleteRelationsInRelationsElem struct {
	// The name of the entity where the relation starts
	From string `json:"from"`

	// The type of the relation
	RelationType string `json:"relationType"`

	// The name of the entity where the relation ends
	To string `json:"to"`
}

type DeleteRelationsOut struct {
	// Message corresponds to the JSON schema field "message".
	Message string `json:"message"`

	// Success corresponds to the JSON schema field "success".
	Success bool `json:"success"`
}

type OpenNodesIn struct {
	// An array of entity names to retrieve
	Names []string `json:"names"`
}

type OpenNodesOut struct {
	// Entities corresponds to the JSON schema field "entities".
	Entities []OpenNodesOutEntitiesElem `json:"entities"`

	// Relations corresponds to the JSON schema field "relations".
	Relations []OpenNodesOutRelationsElem `json:"relations"`
}

type OpenNodesOutEntitiesElem struct {
	// The type of the entity
	EntityType string `json:"entityType"`

	// The name of the entity
	Name string `json:"name"`

	// An array of observation contents associated with the entity
	Observations []string `json:"observations"`
}

type OpenNodesOutRelationsElem struct {
	// The name of the entity where the relation starts
	From string `json:"from"`

	// The type of the relation
	RelationType string `json:"relationType"`

	// The name of the entity where the relation ends
	To string `json:"to"`
}

type ReadGraphOut struct {
	// Entities corresponds to the JSON schema field "entities".
	Entities []ReadGraphOutEntitiesElem `json:"entities"`

	// Relations corresponds to the JSON schema field "relations".
	Relations []ReadGraphOutRelationsElem `json:"relations"`
}

type ReadGraphOutEntitiesElem struct {
	// The type of the entity
	EntityType string `json:"entityType"`

	// The name of the entity
	Name string `json:"name"`

	// An array of observation contents associated with the entity
	Observations []string `json:"observations"`
}

type ReadGraphOutRelationsElem struct {
	// The name of the entity where the relation starts
	From string `json:"from"`

	// The type of the relation
	RelationType string `json:"relationType"`

	// The name of the entity where the relation ends
	To string `json:"to"`
}

type SearchNodesIn struct {
	// The search query to match against entity names, types, and observation content
	Query string `json:"query"`
}

type SearchNodesOut struct {
	// Entities corresponds to the JSON schema field "entities".
	Entities []SearchNodesOutEntitiesElem `json:"entities"`

	// Relations corresponds to the JSON schema field "relations".
	Relations []SearchNodesOutRelationsElem `json:"relations"`
}

type SearchNodesOutEntitiesElem struct {
	// The type of the entity
	EntityType string `json:"entityType"`

	// The name of the entity
	Name string `json:"name"`

	// An array of observation contents associated with the entity
	Observations []string `json:"observations"`
}

type SearchNodesOutRelationsElem struct {
	// The name of the entity where the relation starts
	From string `json:"from"`

	// The type of the relation
	RelationType string `json:"relationType"`

	// The name of the entity where the relation ends
	To string `json:"to"`
}

// Tools holds a function for each of the server's tools.
type Tools struct {
	AddObservations    func(context.Context, AddObservationsIn) (AddObservationsOut, error)
	CreateEntities     func(context.Context, CreateEntitiesIn) (CreateEntitiesOut, error)
	CreateRelations    func(context.Context, CreateRelationsIn) (CreateRelationsOut, error)
	DeleteEntities     func(context.Context, DeleteEntitiesIn) (DeleteEntitiesOut, error)
	DeleteObservations func(context.Context, DeleteObservationsIn) (DeleteObservationsOut, error)
	DeleteRelations    func(context.Context, DeleteRelationsIn) (DeleteRelationsOut, error)
	OpenNodes          func(context.Context, OpenNodesIn) (OpenNodesOut, error)
	ReadGraph          func(context.Context, struct{}) (ReadGraphOut, error)
	SearchNodes        func(context.Context, SearchNodesIn) (SearchNodesOut, error)
}

// Bind returns the server's tools. It connects to nothing.
func Bind(m *clientmanager.Manager) Tools {
	return Tools{
		AddObservations:    clientmanager.Bind[AddObservationsIn, AddObservationsOut](m, "memory", "add_observations"),
		CreateEntities:     clientmanager.Bind[CreateEntitiesIn, CreateEntitiesOut](m, "memory", "create_entities"),
		CreateRelations:    clientmanager.Bind[CreateRelationsIn, CreateRelationsOut](m, "memory", "create_relations"),
		DeleteEntities:     clientmanager.Bind[DeleteEntitiesIn, DeleteEntitiesOut](m, "memory", "delete_entities"),
		DeleteObservations: clientmanager.Bind[DeleteObservationsIn, DeleteObservationsOut](m, "memory", "delete_observations"),
		DeleteRelations:    clientmanager.Bind[DeleteRelationsIn, DeleteRelationsOut](m, "memory", "delete_relations"),
		OpenNodes:          clientmanager.Bind[OpenNodesIn, OpenNodesOut](m, "memory", "open_nodes"),
		ReadGraph:          clientmanager.Bind[struct{}, ReadGraphOut](m, "memory", "read_graph"),
		SearchNodes:        clientmanager.Bind[SearchNodesIn, SearchNodesOut](m, "memory", "search_nodes"),
	}
}
